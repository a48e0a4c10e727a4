"""A distance that trees learn: two rows are near if they share leaves. docs/auto.md describes it."""
