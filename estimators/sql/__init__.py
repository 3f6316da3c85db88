"""What every SQL engine shares: from the text of a script to the queries that have a price."""
