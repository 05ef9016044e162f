"""Other libraries, one module each. A library is imported only when a case needs it."""
