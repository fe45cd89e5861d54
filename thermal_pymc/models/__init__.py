"""Forward models: their interface, the built-in ones, users' simulators and surrogates."""
