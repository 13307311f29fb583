// Wordcount prints the number of lines and words in each file that it is given.
//
// The environment variable TITLE, if set, is printed first. It exits with 2 when it is
// given no file, and with 1 when a file cannot be read.
package main

import (
	"bytes"
	"fmt"
	"os"
)

func main() {
	if len(os.Args) < 2 {
		fmt.Fprintln(os.Stderr, "usage: wordcount FILE...")
		os.Exit(2)
	}
	if title := os.Getenv("TITLE"); title != "" {
		fmt.Println(title)
	}
	status := 0
	for _, path := range os.Args[1:] {
		text, err := os.ReadFile(path)
		if err != nil {
			fmt.Fprintln(os.Stderr, "wordcount:", err)
			status = 1
			continue
		}
		lines, words := bytes.Count(text, []byte("\n")), len(bytes.Fields(text))
		fmt.Printf("%s: %d lines, %d words\n", path, lines, words)
	}
	os.Exit(status)
}
