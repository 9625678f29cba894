package output

// Explanation says what happens to a connection to one Service. ipvsctl-dump --explain prints one document for each Service.
type Explanation struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	// Node is empty if the Service was explained without a node.
	Node string    `json:"node,omitempty"`
	View Freshness `json:"view"`

	// Lines explain the Service in general words. They do not say which node explains it, and have no address of that node,
	// no time and no count of traffic. So nodes that treat the Service alike have equal Lines.
	Lines []Line `json:"lines"`
	// NodeLines are the same explanation for a reader of this one node: with its name, its addresses, times and traffic.
	// They are empty if Node is.
	NodeLines []Line `json:"nodeLines,omitempty"`

	// Findings say what is wrong with the recent traffic, and what to check. They name no node, client or count, so nodes
	// that see the same fault have the same sentence. A node that has had no traffic has no findings.
	Findings []string `json:"findings,omitempty"`
	// Rejections are the Service's recent rejections on this node.
	Rejections []Rejection `json:"rejections,omitempty"`
	// Unseen lists, in sentences, what the explanation could not take into account.
	Unseen []string `json:"unseen,omitempty"`
}

// Line is one line of text. An empty Text parts two paragraphs.
type Line struct {
	// Depth is the level of indentation, from 0.
	Depth int    `json:"depth"`
	Text  string `json:"text"`
}
