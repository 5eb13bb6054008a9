"""The browser console: its static files, and the routes of its Models screen."""
