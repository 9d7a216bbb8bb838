"""`moorage web`: opening the web page."""
