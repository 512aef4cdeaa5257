"""A fitted model in, the reasons for its values out."""
