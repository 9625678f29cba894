package testutil

import (
	"math/rand/v2"
	"slices"
	"testing"
)

// mutations is how many damaged copies one call of Corpus makes, over all its samples.
const mutations = 300

// Seed adds the Corpus of samples to a target that takes one []byte.
func Seed[Sample string | []byte](f *testing.F, samples ...Sample) {
	for _, input := range Corpus(samples...) {
		f.Add(input)
	}
}

// Corpus returns the samples, followed by copies with one to three edits each.
func Corpus[Sample string | []byte](samples ...Sample) [][]byte {
	var corpus [][]byte
	for _, sample := range samples {
		corpus = append(corpus, []byte(sample))
	}
	random := rand.New(rand.NewPCG(1, 2))
	for i := range mutations {
		input := slices.Clone(corpus[i%len(samples)])
		for range 1 + random.IntN(3) {
			input = edit(random, input, corpus[random.IntN(len(samples))])
		}
		corpus = append(corpus, input)
	}
	return corpus
}

// edgeBytes are bounds of lengths and numbers, and the punctuation of YAML and JSON.
const edgeBytes = "\x00\x01\x04\x7f\x80\xff09 \n\"-,.:/[]{}&*"

// edit changes input at one random place. The change may insert a piece of donor.
func edit(random *rand.Rand, input, donor []byte) []byte {
	if len(input) == 0 {
		return slices.Clone(donor)
	}
	at := random.IntN(len(input))
	switch random.IntN(8) {
	case 0:
		return input[:at]
	case 1:
		return slices.Delete(input, at, min(at+1+random.IntN(8), len(input)))
	case 2:
		piece := donor[random.IntN(len(donor)+1):]
		return slices.Insert(input, at, piece[:min(1+random.IntN(16), len(piece))]...)
	case 3, 4:
		input[at] = edgeBytes[random.IntN(len(edgeBytes))]
	default:
		input[at] ^= 1 << random.IntN(8)
	}
	return input
}
