"""The escrows, wallets, credit and keys that keep rentals paid for and closable."""
