// Package browser has only tests: they open gpuprof's pages, saved and served, in Chromium.
package browser
