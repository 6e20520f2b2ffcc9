"""Many runs on the same data: comparing models, and reproducing papers."""
