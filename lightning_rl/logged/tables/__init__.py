"""Logs as a table: CSV, Parquet or a DataFrame, with a row for each moment."""
