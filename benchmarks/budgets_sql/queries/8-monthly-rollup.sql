-- Read the totals that are pre-aggregated by region each month
SELECT region, amount FROM region_totals;
