"""The operators of tabular models: encoders, linear models and trees."""
