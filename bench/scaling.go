package main

// What would limit a node on many cores: the largest share of its CPU that one task or one lock takes.

import (
	"debug/elf"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	manyPartitions = 96
	probeFile      = "/sys/kernel/tracing/uprobe_events"
)

// A thread's samples count for whatever it last entered: a task, or the I/O driver that only one thread runs at a time.
var probes = map[string]string{
	"task":   "5tokio7runtime4task3raw4poll17",
	"driver": "5tokio7runtime2io6driver6Driver4turn17",
	"park":   "12multi_thread6worker7Context13park_internal17",
}

func scaling(c *cluster) {
	defer placeProbes()()
	measure := func(name string, load func(*topic)) {
		t := c.create(manyPartitions, c.nodes[0], nil)
		defer t.delete()
		load(t)
		found := c.nodes[0].profile(func() { load(t) })
		c.note(less(name+": the busiest task, % of a node's CPU", 0), found.busiestTask)
		c.note(less(name+": the I/O driver, %", 0), found.driver)
		c.note(less(name+": the timers, %", 0), found.timers)
		c.note(less(name+": waiting for or handing over any lock, %", 0), found.locks)
	}
	measure("96 writers", func(t *topic) { t.writeInTurns(manyPartitions, 1, scaled(100_000)) })
	measure("48 bulk producers", func(t *topic) { t.writeInBulkFrom(48, scaled(gibibyte)) })
}

// writeInBulkFrom gives each producer its own connections and its own partitions.
func (t *topic) writeInBulkFrom(producers, count int) {
	first := t.take(count, 1024)
	var all sync.WaitGroup
	for producer := range producers {
		all.Go(func() {
			client := t.connect(kgo.ProducerLinger(5*time.Millisecond), kgo.MaxBufferedRecords(2048))
			defer client.Close()
			for number := first + producer; number < first+count; number += producers {
				client.Produce(ctx, t.record(number, producer+number/producers/64%2*producers), mustSucceed)
			}
			check(client.Flush(ctx))
		})
	}
	all.Wait()
}

// placeProbes returns the function that removes them.
func placeProbes() func() {
	path := must(filepath.Abs(*highwaterPath))
	binary := must(elf.Open(path))
	text, symbols := binary.Section(".text"), must(binary.Symbols())
	file := must(os.OpenFile(probeFile, os.O_WRONLY|os.O_APPEND, 0))
	for event, part := range probes {
		placed := map[uint64]bool{}
		for _, symbol := range symbols {
			if strings.Contains(symbol.Name, part) && !placed[symbol.Value] {
				placed[symbol.Value] = true
				must(fmt.Fprintf(file, "p:highwater/%s %s:%#x task=%%di\n", event, path, symbol.Value-text.Addr+text.Offset))
			}
		}
		if len(placed) == 0 {
			log.Fatalf("%s has no symbol with %s; it must be a release build that is not stripped", path, part)
		}
	}
	return func() {
		for event := range probes {
			must(fmt.Fprintf(file, "-:highwater/%s\n", event))
		}
		check(file.Close())
	}
}

// In percent of the node's CPU.
type shares struct{ busiestTask, driver, timers, locks float64 }

func (n *node) profile(load func()) shares {
	data := n.stem + ".perf"
	perf := command([]string{"perf", "record", "-q", "-m", "64M", "-o", data, "-p", strconv.Itoa(n.process.Process.Pid),
		"-e", "cpu-clock/freq=4000/", "-e", "highwater:*"})
	check(os.RemoveAll(data))
	check(perf.Start())
	await("perf to start", 10*time.Millisecond, func() bool {
		file, err := os.Stat(data)
		return err == nil && file.Size() > 0
	})
	load()
	check(perf.Process.Signal(syscall.SIGINT))
	// It reports the signal as a failure.
	_ = perf.Wait()
	return sharesOf(run([]string{"perf", "script", "-i", data, "-F", "trace:tid,event,trace", "-F", "sw:tid,event,ip,sym"}))
}

func sharesOf(script string) (found shares) {
	within, samples, total := map[string]string{}, map[string]float64{}, 0.0
	for line := range strings.Lines(script) {
		words := strings.Fields(line)
		thread, event := words[0], words[1]
		switch {
		case event == "highwater:task:":
			within[thread] = words[len(words)-1]
		case strings.HasPrefix(event, "highwater:"):
			within[thread] = event
		default:
			total++
			samples[within[thread]]++
			if strings.Contains(line, "tokio::runtime::time::") {
				found.timers++
			} else if strings.Contains(line, "parking_lot::raw_") || strings.Contains(line, "lock_contended") {
				found.locks++
			}
		}
	}
	for place, count := range samples {
		if strings.HasPrefix(place, "task=") {
			found.busiestTask = max(found.busiestTask, count)
		}
	}
	found.driver = samples["highwater:driver:"]
	return shares{found.busiestTask / total * 100, found.driver / total * 100, found.timers / total * 100, found.locks / total * 100}
}
