"""The report: one offline page that shows how the photos hold together."""
