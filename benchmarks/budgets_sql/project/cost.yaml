cost:
  enabled: true
  estimator: costs.estimate
  unit: million rows
  cap_per_candidate: 50  # and no campaign_budget, as passing that would stop the campaign
  weight: 0.001  # a million rows are worth a tenth of a percent of accuracy
