"""CSV and TSV. Every column is text until something asks for a type."""
