"""The ranking pipeline and the model version format. This package has no SQL, HTTP or training code."""
