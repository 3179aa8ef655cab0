replicas: 1
image: example.com/worker:1.0
migrationImage: example.com/migrate:1.0
