module bench

go 1.26.0

require (
	github.com/nats-io/nats.go v1.56.0
	github.com/twmb/franz-go v1.22.4
	github.com/twmb/franz-go/pkg/kmsg v1.15.2
	golang.org/x/sys v0.48.0
)

require (
	github.com/klauspost/compress v1.20.5 // indirect
	github.com/nats-io/nkeys v0.4.16 // indirect
	github.com/nats-io/nuid v1.0.1 // indirect
	github.com/pierrec/lz4/v4 v4.1.34 // indirect
	golang.org/x/crypto v0.57.0 // indirect
)
