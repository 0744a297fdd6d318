// Package simcard holds the simulated card's sources and tests. README.md describes it.
package simcard
