"""The Python half of oddrank's recorder. `oddrank run` injects it; programs need not import it."""
