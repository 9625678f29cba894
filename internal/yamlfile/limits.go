package yamlfile

const (
	// maxDepth is how deeply maps and lists may nest.
	maxDepth = 64
	// maxAliasBytes is roughly how much text the aliases of one file may expand to.
	maxAliasBytes = 8 << 20
	// maxEntries is how many keys and list entries a document may have. Each costs
	// hundreds of bytes to parse, however short its text. An item of a List counts
	// as a document.
	maxEntries = 200_000
	// maxDocuments is how many documents a file may have.
	maxDocuments = 200_000
)

// budget is what a file has left of its limits.
type budget struct{ aliasBytes, documents int }

func (b *budget) takeDocument(line int) error {
	b.documents--
	if b.documents < 0 {
		return errTooManyDocuments(line)
	}
	return nil
}

func errTooDeep(line int) *Error { return Errorf(line, "nested more than %d levels deep", maxDepth) }

func errTooManyEntries(line int) *Error {
	return Errorf(line, "the document that starts here has more than %d keys and list entries; split it", maxEntries)
}

func errTooManyDocuments(line int) *Error {
	return Errorf(line, "more than %d documents and items; split the file", maxDocuments)
}

// keyLines has the keys of one mapping. Of the libraries' own checks for duplicates,
// one takes quadratic time, and the other refuses a key that overrides a merged one.
type keyLines map[string]int

func (k keyLines) add(key string, line int) error {
	if first, ok := k[key]; ok {
		return Errorf(line, "key %.200q is already set on line %d", key, first)
	}
	k[key] = line
	return nil
}
