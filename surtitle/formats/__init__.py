"""File formats: subtitle export, and CSV and XLSX import."""
