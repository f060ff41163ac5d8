package limits

// Query caps the shape of one request.
type Query struct {
	FilterDepth    int `yaml:"filter_depth"`    // levels of objects and arrays in a filter
	FilterNodes    int `yaml:"filter_nodes"`    // conditions in a filter
	InValues       int `yaml:"in_values"`       // values in one $in, $nin or $all
	PatternBytes   int `yaml:"pattern_bytes"`   // in one regular expression
	PatternSteps   int `yaml:"pattern_steps"`   // in all of a filter's regular expressions, with repeats written out
	PipelineStages int `yaml:"pipeline_stages"` // in a feed's pipeline
}

var defaultQuery = Query{
	FilterDepth:    32,
	FilterNodes:    512,
	InValues:       2000,
	PatternBytes:   1024,
	PatternSteps:   2048,
	PipelineStages: 16,
}
