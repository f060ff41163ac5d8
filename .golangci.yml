version: "2"

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - durationcheck
    - errname
    - errorlint
    - gocheckcompilerdirectives
    - gocognit
    - gocritic
    - gosec
    - intrange
    - makezero
    - mirror
    - modernize
    - nilnesserr
    - noctx
    - nolintlint
    - reassign
    - revive
    - sloglint
    - thelper
    - unconvert
    - unparam
    - usestdlibvars
    - usetesting
    - wastedassign
  settings:
    errcheck:
      exclude-functions:
        # The server ends an abandoned cursor by itself, so a failed close changes nothing.
        - (*go.mongodb.org/mongo-driver/v2/mongo.Cursor).Close
        - (*go.mongodb.org/mongo-driver/v2/mongo.ChangeStream).Close
        - (*github.com/coder/websocket.Conn).CloseNow
    gocognit:
      min-complexity: 35
    gosec:
      excludes:
        - G104 # errcheck's job
        - G115 # flags every integer conversion, of which BSON code is made
        - G204 # running a program that the operator named
        - G304 # reading a file that the operator named
        - G404 # math/rand serves for jitter and seeded tests
        - G703 # a path that the operator gave in the environment
    govet:
      enable: [nilness, sortslice, unusedwrite]
    nolintlint:
      require-explanation: true
      require-specific: true
    thelper:
      test: { begin: false }
      benchmark: { begin: false }
      tb: { begin: false, name: false }
  exclusions:
    presets: [std-error-handling]
    paths: [node_modules]
    rules:
      # Tests hold made-up secrets, and talk to their own servers on loopback.
      - path: _test\.go$
        linters: [gosec, noctx]
      # A loop that reads until some message comes has nothing to do in its body.
      - path: _test\.go$
        text: "^empty-block"
      # The driver has no other way to send maxTimeMS with an aggregation.
      - linters: [staticcheck]
        text: "(?s)SA1019: .*SetCustom is deprecated"
      # These errors are named after the protocol's codes, and read as fault.Forbidden.
      - path: ^internal/fault/
        linters: [errname]

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/tidewire/tidewire]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
