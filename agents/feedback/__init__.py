"""The speaking coach: speech metrics, rules that trigger hints, and reports."""
