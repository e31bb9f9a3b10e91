"""Read files, query results and DataFrames as the batches that the store imports."""
