Rent is due on Monday.
