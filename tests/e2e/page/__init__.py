"""The meeting page, the web component and the dashboard, in Chromium."""
