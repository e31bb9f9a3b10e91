"""The offline program: importing, training, evaluating and scheduling."""
