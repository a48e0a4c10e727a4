"""Column statistics, the scalers made from them, and the policies that choose whose statistics apply."""
