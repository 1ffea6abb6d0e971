package main

import (
	"fmt"
	"log"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// patience is how long a counter may stand still. Every fault ends well within it.
const patience = 2 * time.Minute

// A counter must keep rising. So a record that never arrives fails the run, as does a client that has nothing to check.
type counter struct {
	atomic.Int64
	// goal, if set, is the counter that this one must reach at the end.
	goal *counter
}

var (
	countersMutex sync.Mutex
	counters      = map[string]*counter{}
)

func newCounter(goal *counter, format string, arguments ...any) *counter {
	countersMutex.Lock()
	defer countersMutex.Unlock()
	created := &counter{goal: goal}
	counters[fmt.Sprintf(format, arguments...)] = created
	return created
}

func allCounters() map[string]*counter {
	countersMutex.Lock()
	defer countersMutex.Unlock()
	return maps.Clone(counters)
}

func watchCounters() {
	values, risen := map[string]int64{}, map[string]time.Time{}
	for now := range time.Tick(time.Second) {
		for name, counter := range allCounters() {
			value := counter.Load()
			if last, isKnown := values[name]; !isKnown || value > last {
				values[name], risen[name] = value, now
			} else if now.Sub(risen[name]) > patience {
				log.Fatalf("%q has stood at %d for %v", name, value, patience)
			}
		}
	}
}

func awaitGoals() {
	deadline := time.Now().Add(patience / 2)
	for name, counter := range allCounters() {
		for counter.goal != nil && counter.Load() != counter.goal.Load() {
			if time.Now().After(deadline) {
				log.Fatalf("%q has ended at %d, not %d", name, counter.Load(), counter.goal.Load())
			}
			time.Sleep(100 * time.Millisecond)
		}
	}
}

func printCounters() {
	all := allCounters()
	for _, name := range slices.Sorted(maps.Keys(all)) {
		fmt.Printf("%10d  %s\n", all[name].Load(), name)
	}
}
