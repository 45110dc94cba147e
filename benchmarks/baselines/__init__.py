"""What the worker is compared with. These import nothing of the product."""
