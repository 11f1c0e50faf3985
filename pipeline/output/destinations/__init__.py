"""The kinds of destination. Each module here is found by its subclass of Destination."""
