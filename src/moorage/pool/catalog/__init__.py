"""What a server offers: listing it, and keeping the lists on disk."""
