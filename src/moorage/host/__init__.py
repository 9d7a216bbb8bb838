"""Internal. Loaded threads, and the leases that threads and clients hold. Fronts begin at `host.Host`."""
