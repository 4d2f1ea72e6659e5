"""Opening the files that users hand us, whatever their encoding, name or size."""
