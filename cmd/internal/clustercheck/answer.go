package clustercheck

import (
	"encoding/json"
	"slices"
)

// An answer is one node's findings, as a JSON list in its pod's termination message.
const (
	maxAnswerBytes = 4096 // the kubelet keeps no more
	maxTextRunes   = 500  // so that the gravest finding always fits
)

// EncodeAnswer returns the findings as JSON of at most maxAnswerBytes. It cuts each text after maxTextRunes. If the JSON is
// still too long, it drops the least grave findings, starting from the end, and adds a finding that says so.
func EncodeAnswer(findings []Finding) []byte {
	kept := slices.Clone(findings)
	for i := range kept {
		if text := []rune(kept[i].Text); len(text) > maxTextRunes {
			kept[i].Text = string(text[:maxTextRunes]) + "..."
		}
	}
	var note []Finding
	for {
		encoded, _ := json.Marshal(slices.Concat(kept, note)) // strings always encode
		if len(encoded) <= maxAnswerBytes {
			return encoded
		}
		least := 0
		for i := range kept {
			if kept[i].Mark.gravity() <= kept[least].Mark.gravity() {
				least = i
			}
		}
		note = []Finding{{kept[least].Mark, "answer", "more findings are in the pod's log"}}
		kept = slices.Delete(kept, least, least+1)
	}
}

func decodeAnswer(message string) (findings []Finding, ok bool) {
	err := json.Unmarshal([]byte(message), &findings)
	return findings, err == nil && len(findings) > 0 && !slices.ContainsFunc(findings, func(f Finding) bool { return f.Mark.gravity() < 0 })
}
