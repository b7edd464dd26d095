"""Protocol adapters that turn incoming audio or text into tracks on the topics."""
