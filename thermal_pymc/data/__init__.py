"""Reading tables and their units."""
