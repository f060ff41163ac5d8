version: 1
listen: 127.0.0.1:8081 # public
admin_listen: 127.0.0.1:9090
resume_secret: [new-resume-secret-0123456789abcdef, old-resume-secret-0123456789abcdef]
allowed_origins: [https://app.example.com]
trusted_proxies: [10.0.0.0/8]
mongo:
  # the primary's set
  uri: mongodb://127.0.0.1:27017/?replicaSet=rs0
  database: app
  enable_images: true
redis:
  url: redis://127.0.0.1:6379
auth:
  hmac_secret: the-hmac-secret-0123456789abcdefgh

collections:
  todos:
    - allow: users
      rows: {owner: {$claim: sub}, place: {z: 1, a: café}}
      hide: [audit]
  notes:
    - allow: users
      rows: {owner: {$claim: sub}, place: {z: 1, a: café}}
      hide: [draft]
  messages:
    - allow: {role: admin}
      watch: true
    - allow: users
      require:
        collection: members
        filter: {room: {$param: room}, user: {$claim: sub}}
schema_events:
  - allow: {role: admin}
limits:
  subscriptions: 64
  auth_timeout: 3s
