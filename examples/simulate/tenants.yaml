tenants:
  search: {guarantee: 4, weight: 2}
  ads:
    guarantee: {A100-80GB: 3}
    limit: 6
  research:
    guarantee: 50%
    tenants:
      vision: {guarantee: 4}
      speech: {guarantee: 3, limit: {L4: 3}}
min_run: 10min
