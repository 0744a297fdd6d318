package main

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// These read the values that flags and the Slurm hooks' file give. name is what the user called it.

const aDuration = "a time with its unit, such as 30s or 5m"

func cannotUse(name, text, wanted string) error {
	return fmt.Errorf("cannot use %s %q; give %s", name, text, wanted)
}

// parseBudget gives a percentage as a fraction.
func parseBudget(name, text string) (float64, error) {
	number, isPercentage := strings.CutSuffix(text, "%")
	percent, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
	if err != nil || !isPercentage || !(percent >= 0.01 && percent <= 100) {
		return 0, cannotUse(name, text, "a percentage from 0.01% to 100%, such as 1%")
	}
	return percent / 100, nil
}

func parsePID(text string) (int, error) {
	pid, err := strconv.ParseUint(text, 10, 31)
	if err != nil {
		return 0, cannotUse("--pid", text, "one process's number")
	}
	return int(pid), nil
}

// parseHangAfter gives a value for tracer.Options.
func parseHangAfter(name, text string) (time.Duration, error) {
	if special, found := map[string]time.Duration{"": 0, "never": -1}[text]; found {
		return special, nil
	}
	after, err := time.ParseDuration(text)
	if err != nil || after < time.Second {
		return 0, cannotUse(name, text, "a time of 1s or more with its unit, such as 5m, or never")
	}
	return after, nil
}

var amount = regexp.MustCompile(`^([1-9]\d{0,2}(?:,\d{3})+|[\d_]*\.?\d*(?:e\+?\d+)?) *([kmgtpe]?) *(?:flops?(?:/s)?|tokens)?$`)

// parseAmount reads a count such as 4,194,304, 4M or 1.2e15. It is nil for no text.
func parseAmount(name, text string) (*float64, error) {
	if text == "" {
		return nil, nil
	}
	if match := amount.FindStringSubmatch(strings.ToLower(strings.TrimSpace(text))); match != nil {
		n, err := strconv.ParseFloat(strings.NewReplacer(",", "", "_", "").Replace(match[1]), 64)
		if match[2] != "" {
			n *= math.Pow(1000, float64(1+strings.Index("kmgtpe", match[2])))
		}
		if err == nil && n >= 1 && n <= 1e30 {
			return &n, nil
		}
	}
	return nil, cannotUse(name, text, "a number from 1 up, such as 524288, 4M or 1.2e15")
}

// parseOnOrOff gives a value for tracer.Options.
func parseOnOrOff(name, text string) (string, error) {
	if text != "" && text != "on" && text != "off" {
		return "", cannotUse(name, text, "on or off")
	}
	return text, nil
}

var longTime = regexp.MustCompile(`^(\d{1,5}(?:\.\d+)?) *(h|hours?|d|days?|w|weeks?|months?|y|years?)$`)

// parsePeriod reads a time such as 12h, 30d or 2 years. It is 0 for no text.
func parsePeriod(name, text string) (time.Duration, error) {
	const day, most = 24 * time.Hour, 100 * 365
	if text == "" {
		return 0, nil
	}
	if match := longTime.FindStringSubmatch(strings.ToLower(strings.TrimSpace(text))); match != nil {
		n, _ := strconv.ParseFloat(match[1], 64)
		days := n * map[byte]float64{'h': 1.0 / 24, 'd': 1, 'w': 7, 'm': 31, 'y': 366}[match[2][0]]
		if period := time.Duration(days * float64(day)); days <= most && period > 0 {
			return period, nil
		}
	}
	return 0, cannotUse(name, text, "hours, days, weeks, months or years, such as 30d or \"6 months\"")
}

// parseSince reads a period before now, or a date. It is zero for no text.
func parseSince(name, text string, now time.Time) (time.Time, error) {
	if text == "" {
		return time.Time{}, nil
	}
	for _, layout := range []string{time.DateOnly, "2006-01", "2006-01-02T15:04", "2006-01-02T15:04:05", time.DateTime, time.RFC3339} {
		if at, err := time.ParseInLocation(layout, strings.TrimSpace(text), now.Location()); err == nil {
			return at, nil
		}
	}
	period, err := parsePeriod(name, text)
	if err != nil {
		return now, cannotUse(name, text, "a date such as 2026-01-31, or a time back from now such as 12h or 30d")
	}
	return now.Add(-period), nil
}
