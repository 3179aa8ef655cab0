stage: staging
workers: 3
