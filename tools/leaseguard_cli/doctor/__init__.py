"""`leaseguard doctor`."""
