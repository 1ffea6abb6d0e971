package main

// The figures, as a table and a chart.

import (
	"fmt"
	"html"
	"log"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

type row struct {
	name         string
	moreIsBetter bool
	// How many times better than Kafka it should be; 0 if no more is asked than to know.
	target float64
	// isAlone puts it in a table without Kafka, where the target bounds the figure itself.
	isAlone bool
}

func less(name string, target float64) row { return row{name, false, target, false} }
func more(name string, target float64) row { return row{name, true, target, false} }

func atMost(name string, bound float64) row  { return row{name, false, bound, true} }
func atLeast(name string, bound float64) row { return row{name, true, bound, true} }
func shown(name string) row                  { return atMost(name, 0) }

type cell struct {
	row
	broker string
}

type results struct {
	rows []row
	runs map[cell][]float64
	// While a broker warms up.
	isMuted bool
}

func (c *cluster) note(row row, value float64) {
	c.found.note(c.broker, row, value)
}

func (r *results) note(of broker, row row, value float64) {
	if r.isMuted {
		return
	}
	log.Printf("%s: %s: %s", of.name, row.name, short(value))
	if r.runs == nil {
		r.runs = map[cell][]float64{}
	}
	if !slices.Contains(r.rows, row) {
		r.rows = append(r.rows, row)
	}
	r.runs[cell{row, of.name}] = append(r.runs[cell{row, of.name}], value)
}

// short keeps three digits, or all that precede the point.
func short(value float64) string {
	if value >= 100 || value == 0 {
		return strconv.FormatFloat(value, 'f', 0, 64)
	}
	return strconv.FormatFloat(value, 'f', 2-int(math.Floor(math.Log10(value))), 64)
}

func median(runs []float64) float64 {
	sorted := slices.Sorted(slices.Values(runs))
	return (sorted[(len(runs)-1)/2] + sorted[len(runs)/2]) / 2
}

func (r *results) summary(row row, broker broker) string {
	switch runs := r.runs[cell{row, broker.name}]; len(runs) {
	case 0:
		return ""
	case 1:
		return short(runs[0])
	default:
		return fmt.Sprintf("%s (%s–%s)", short(median(runs)), short(slices.Min(runs)), short(slices.Max(runs)))
	}
}

// ratio is how many times better Highwater's median is.
func (r *results) ratio(row row, rival broker) (float64, bool) {
	theirs, ours := r.runs[cell{row, rival.name}], r.runs[cell{row, highwater.name}]
	if len(theirs) == 0 || len(ours) == 0 || median(ours) == 0 {
		return 0, false
	}
	if row.moreIsBetter {
		return median(ours) / median(theirs), true
	}
	return median(theirs) / median(ours), true
}

func (r *results) table() string {
	var blocks []string
	if *brief {
		blocks = append(blocks, "A brief run: the loads were a tenth of what the rows say, and nothing was warm.\n")
	}
	if rows := slices.DeleteFunc(slices.Clone(r.rows), func(it row) bool { return it.isAlone }); len(rows) > 0 {
		blocks = append(blocks, r.tableOfRivals(rows))
	}
	if rows := slices.DeleteFunc(slices.Clone(r.rows), func(it row) bool { return !it.isAlone }); len(rows) > 0 {
		blocks = append(blocks, r.tableOfBounds(rows))
	}
	return strings.Join(blocks, "\n")
}

func (r *results) tableOfBounds(rows []row) string {
	var table strings.Builder
	table.WriteString("| Median (range) | Highwater | Target |\n|---|---|---|\n")
	for _, row := range rows {
		figure := median(r.runs[cell{row, highwater.name}])
		goal, isMissed := fmt.Sprint("At most ", row.target), figure > row.target
		if row.moreIsBetter {
			goal, isMissed = fmt.Sprint("At least ", row.target), figure < row.target
		}
		if row.target == 0 {
			goal = ""
		} else if isMissed {
			goal += ", **missed**"
		}
		fmt.Fprintf(&table, "| %s | %s | %s |\n", row.name, r.summary(row, highwater), goal)
	}
	return table.String()
}

func (r *results) tableOfRivals(rows []row) string {
	var table strings.Builder
	table.WriteString("| Median (range) | Kafka | Highwater | Times better | Target |\n|---|---|---|---|---|\n")
	line := func(name string, row row, rival broker, target float64) {
		times, goal := "", ""
		ratio, isKnown := r.ratio(row, rival)
		if isKnown {
			times = fmt.Sprintf("%.1f", ratio)
		}
		if target > 0 {
			goal = fmt.Sprint(target)
		}
		if isKnown && ratio < target {
			goal += ", **missed**"
		}
		fmt.Fprintf(&table, "| %s | %s | %s | %s | %s |\n", name, r.summary(row, rival), r.summary(row, highwater), times, goal)
	}
	for _, row := range rows {
		line(row.name, row, kafka, row.target)
		for _, rival := range []broker{hastyKafka, natsJetStream} {
			if r.summary(row, rival) != "" && !strings.HasPrefix(row.name, "Cold") {
				line("… against "+rival.name, row, rival, 0)
			}
		}
	}
	return table.String()
}

// chart has a bar for each ratio, on a logarithmic scale, and a tick at its target.
func (r *results) chart() string {
	const one, perDecade, height = 470.0, 140.0, 22
	at := func(ratio float64) float64 { return one + perDecade*math.Log10(min(max(ratio, 0.5), 1000)) }
	var body strings.Builder
	y := 2 * height
	for _, row := range r.rows {
		ratio, isKnown := r.ratio(row, kafka)
		if !isKnown {
			continue
		}
		colour := "#2a7ab0"
		if ratio < max(row.target, 1) {
			colour = "#d9822b"
		}
		fmt.Fprintf(&body, `<text x="420" y="%d" text-anchor="end">%s</text>`, y+13, html.EscapeString(row.name))
		fmt.Fprintf(&body, `<path d="M%g %dH%.1f" stroke="%s" stroke-width="16"/>`, one, y+8, at(ratio), colour)
		if row.target > 0 {
			fmt.Fprintf(&body, `<path d="M%.1f %dv20" stroke="#222" stroke-width="2"/>`, at(row.target), y-2)
		}
		fmt.Fprintf(&body, `<text x="%.1f" y="%d">%.1f×</text>`+"\n", at(max(ratio, row.target, 1))+6, y+13, ratio)
		y += height
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 960 %d" font-family="sans-serif" font-size="12">
<rect width="100%%" height="100%%" fill="#fff"/>
<text x="%g" y="24" text-anchor="middle" font-weight="bold">Times better than Kafka, on a logarithmic scale. A tick marks the target.</text>
%s</svg>
`, y+height/2, one, body.String())
}

func (r *results) save(folder string) {
	check(os.WriteFile(filepath.Join(folder, "table.md"), []byte(r.table()), 0o644))
	check(os.WriteFile(filepath.Join(folder, "chart.svg"), []byte(r.chart()), 0o644))
}
