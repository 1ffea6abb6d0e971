// The soak's clients: load SOURCE STANDBY CA_FILE
//
// A record's contents follow from its number, so each reader checks what it gets without remembering what was written.
// The program exits with 1 at the first wrong record, and if any client stalls. At the end of its input it stops
// writing, waits until every reader has every record, and prints its counts.
package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"io"
	"log"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

var ctx = context.Background()

type cluster struct {
	name, servers string
	authorities   *x509.CertPool
}

func (c cluster) options(own ...kgo.Opt) []kgo.Opt {
	return append([]kgo.Opt{
		kgo.SeedBrokers(strings.Split(c.servers, ",")...),
		kgo.DialTLSConfig(&tls.Config{RootCAs: c.authorities}),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.MetadataMinAge(250 * time.Millisecond),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
	}, own...)
}

func (c cluster) connect(own ...kgo.Opt) *kgo.Client {
	return must(kgo.NewClient(c.options(own...)...))
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func main() {
	authorities := x509.NewCertPool()
	authorities.AppendCertsFromPEM(must(os.ReadFile(os.Args[3])))
	source := cluster{"source", os.Args[1], authorities}
	standby := cluster{"standby", os.Args[2], authorities}

	writing, stop := context.WithCancel(ctx)
	var writers sync.WaitGroup
	for _, stream := range []*stream{events, jobs, keys} {
		writers.Go(func() { stream.write(writing, source) })
	}
	for _, c := range []cluster{source, standby} {
		go follow(c, events.topic, events, recordOffset)
		go follow(c, relayed, events, recordKey)
		go rebuildTables(c)
	}
	go relay(source)
	go readOldRecords(source)
	go visit(source)
	go workOnJobs(source)
	go watchCounters()

	must(io.Copy(io.Discard, os.Stdin))
	stop()
	writers.Wait()
	awaitGoals()
	printCounters()
}
