// Command bench measures Apache Kafka and Highwater in turn. docs/performance.md has the method.
package main

import (
	"flag"
	"fmt"
	"log"
	"os"
	"slices"
	"time"
)

var (
	highwaterPath = flag.String("highwater", "", "the binary to measure")
	natsPath      = flag.String("nats", "", "the NATS server")
	only          = flag.String("only", "", "measure only `BROKER`: kafka, highwater or nats")
	rounds        = flag.Int("rounds", 3, "how often the brokers take turns")
	brief         = flag.Bool("brief", false, "a tenth of each load and no warming, to see that it runs")
	output        = flag.String("output", "target/bench", "the `FOLDER` for the clusters' data, the table and the chart")
)

type part struct {
	name, about string
	brokers     []broker
	measure     func(*cluster)
}

// The parts of a suite run on one cluster, so that Kafka need be warmed only once a round.
type suite struct {
	parts []part
	extra settings
	// wrapper goes before the command of each of Highwater's nodes.
	wrapper []string
	// hasZones puts a delay between the brokers.
	hasZones bool
	// isSource makes a cluster of one node, which runs beside another cluster.
	isSource bool
	// hasMetrics gives each of Highwater's nodes an HTTP listener.
	hasMetrics bool
}

// It needs root, and perf.
const onlyIfNamed = "scaling"

var suites = []suite{
	{parts: []part{
		{"throughput", "latency, single records, bulk writes and reads; NATS too", []broker{kafka, highwater}, withoutFaults("throughput", throughput)},
		{"mixed", "keyed producers, a reader of cold data, retention and compression", []broker{kafka, highwater}, withoutFaults("mixed", mixed)},
		{"failover", "kill -9, a freeze and SIGTERM", []broker{kafka, hastyKafka, highwater}, failover},
		{"trouble", "a node that keeps stopping, and a follower that freezes", []broker{kafka, highwater}, trouble},
	}, extra: eagerRetention},
	{parts: []part{{"slow-disks", "every sync takes 2 ms more", []broker{kafka, highwater},
		withoutFaults("slow-disks", slowDisks)}}, wrapper: slowSyncs},
	{parts: []part{{"zones", "2 ms between the brokers", []broker{kafka, highwater}, zones}}, hasZones: true},
	{parts: []part{{"partitions", "3,000 partitions", []broker{kafka, highwater}, partitions}}},
	{parts: []part{{"mirrors", "a mirror and MirrorMaker 2 copy from Kafka to Highwater", []broker{highwater},
		withoutFaults("mirrors", mirrors)}}},
	{parts: []part{{"queues", "16 workers in a share group: a backlog, and kill -9", []broker{kafka, highwater}, queues}}},
	{parts: []part{{"growth", "ten times the data, partitions, groups and connections, and one core", []broker{highwater}, growth}}},
	{parts: []part{{"limit", "a failover at the limit of 100,000 partitions", []broker{highwater}, limit}}},
	{parts: []part{{onlyIfNamed, "the busiest task and lock with 16 workers; as root, and only if named", []broker{highwater}, scaling}},
		extra: settings{"num.worker.threads": "16"}},
}

func main() {
	log.SetFlags(log.Ltime)
	var parts []part
	for _, suite := range suites {
		parts = append(parts, suite.parts...)
	}
	parts = append(parts, part{name: allOfTiering, about: "the next four, with SeaweedFS as the bucket; only if named"})
	for _, it := range tieringParts {
		parts = append(parts, part{name: it.name, about: it.about})
	}
	flag.Usage = func() {
		fmt.Fprintln(os.Stderr, "usage: bench/run [FLAG...] [PART...]\n\nThe parts, of which the default is all:")
		for _, part := range parts {
			fmt.Fprintf(os.Stderr, "  %-17s%s\n", part.name, part.about)
		}
		fmt.Fprintln(os.Stderr)
		flag.PrintDefaults()
	}
	flag.Parse()
	isUnknown := func(name string) bool {
		return !slices.ContainsFunc(parts, func(it part) bool { return it.name == name })
	}
	if slices.ContainsFunc(flag.Args(), isUnknown) || !slices.Contains([]string{"", "kafka", "highwater", "nats"}, *only) {
		flag.Usage()
		os.Exit(2)
	}

	var found results
	for range *rounds {
		for _, suite := range suites {
			for _, broker := range []broker{kafka, hastyKafka, highwater} {
				if *only == "" || *only == "kafka" && broker.isKafka || *only == "highwater" && !broker.isKafka {
					suite.run(broker, &found)
				}
			}
		}
		if (*only == "" || *only == "nats") && (flag.NArg() == 0 || slices.Contains(flag.Args(), "throughput")) {
			raftPeer(&found)
		}
		if *only == "" || *only == "highwater" {
			tiering(&found)
		}
	}
	fmt.Print(found.table())
}

func (s suite) run(on broker, found *results) {
	chosen := slices.DeleteFunc(slices.Clone(s.parts), func(it part) bool {
		isForIt := slices.ContainsFunc(it.brokers, func(each broker) bool { return each.name == on.name })
		return !isForIt || (flag.NArg() > 0 || it.name == onlyIfNamed) && !slices.Contains(flag.Args(), it.name)
	})
	if len(chosen) == 0 {
		return
	}
	// Clients retry for ever.
	defer time.AfterFunc(2*time.Hour, func() { log.Fatalf("%s hangs; see the logs in %s", on.name, *output) }).Stop()
	cluster := newCluster(on, s, found)
	// A start on slow disks or links is another figure.
	found.isMuted = s.wrapper != nil || s.hasZones
	coldStart(cluster)
	found.isMuted = false
	for _, part := range chosen {
		part.measure(cluster)
		found.save(*output)
	}
	cluster.remove()
}

// scaled is how much of a load is run.
func scaled(amount int) int {
	if *brief {
		return amount / 10
	}
	return amount
}

// await returns how long it took for the condition to hold.
func await(what string, pause time.Duration, holds func() bool) time.Duration {
	began := time.Now()
	for !holds() {
		if time.Since(began) > 10*time.Minute {
			log.Fatalf("waited in vain for %s; the nodes' logs are in %s", what, *output)
		}
		time.Sleep(pause)
	}
	return time.Since(began)
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
