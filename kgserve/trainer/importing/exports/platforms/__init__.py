"""One module for each platform, with the declarations of its export formats."""
