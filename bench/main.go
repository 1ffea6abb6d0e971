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
	only          = flag.String("only", "", "measure only `BROKER`: kafka or highwater")
	rounds        = flag.Int("rounds", 3, "how often the brokers take turns")
	brief         = flag.Bool("brief", false, "a tenth of each load and no warming, to see that it runs")
	output        = flag.String("output", "target/bench", "the `FOLDER` for the clusters' data, the table and the chart")
)

// A part gets a new cluster for each broker and round.
type part struct {
	name, about string
	brokers     []broker
	measure     func(*cluster)
}

var parts = []part{
	{"throughput", "latency, single records, bulk writes and reads", []broker{kafka, highwater}, throughput},
	{"failover", "kill -9, a freeze and SIGTERM", []broker{kafka, hastyKafka, highwater}, failover},
	{"partitions", "3,000 partitions", []broker{kafka, highwater}, partitions},
	{"mixed", "keyed producers, a reader of cold data, retention and compression", []broker{kafka, highwater}, mixed},
	{"growth", "ten times the data, partitions, groups and connections, and one core", []broker{highwater}, growth},
}

func main() {
	log.SetFlags(log.Ltime)
	flag.Usage = func() {
		fmt.Fprintln(os.Stderr, "usage: bench/run [FLAG...] [PART...]\n\nThe parts, of which the default is all:")
		for _, part := range parts {
			fmt.Fprintf(os.Stderr, "  %-12s%s\n", part.name, part.about)
		}
		fmt.Fprintln(os.Stderr)
		flag.PrintDefaults()
	}
	flag.Parse()
	chosen := slices.DeleteFunc(slices.Clone(parts), func(it part) bool {
		return flag.NArg() > 0 && !slices.Contains(flag.Args(), it.name)
	})
	if len(chosen) < flag.NArg() || !slices.Contains([]string{"", "kafka", "highwater"}, *only) {
		flag.Usage()
		os.Exit(2)
	}

	var found results
	for range *rounds {
		for _, part := range chosen {
			for _, broker := range part.brokers {
				if *only == "" || broker.isKafka == (*only == "kafka") {
					cluster := newCluster(broker, &found)
					coldStart(cluster)
					part.measure(cluster)
					cluster.remove()
					found.save(*output)
				}
			}
		}
	}
	fmt.Print(found.table())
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
