"""Patterns that classify the columns and rows of a table by name."""

import re

from countwise_formats.stored.sheet import normalize_header


class ColumnNamePattern:
    """A set of column names given by a verbose regex. `name in pattern` ignores case, spaces and punctuation."""

    def __init__(self, pattern: str) -> None:
        self._pattern = re.compile(pattern, re.VERBOSE)

    def __contains__(self, name: str) -> bool:
        return len(name) < 64 and self._pattern.fullmatch(normalize_header(name)) is not None


ROW_NUMBER = ColumnNamePattern(r"|x|x1|v1|unnamed0|index|indexlevel0|row|rows|rowid|rownames?|no|nr|number|sno")
IDENTIFIER = ColumnNamePattern(
    r"""((ensembl|ensg|ens|entrez|ncbi|refseq|hgnc|mgi|official|external|genes?|transcript|tx|features?|target|tracking
         |probe|locus|tag|mirna|mir|orf|otu|peak|sgrna|guide|stable|systematic|symbols?|names?|ref|identifier|accession
         |samples?|cell|barcode|run|library|patient|subject|donor|ids?|version))+
      | cell(index|label) | (mouse|animal|individual|specimen)(id|name)?"""
)
GENE_ID = ColumnNamePattern(
    r"gene|genes|geneids?|genestableid|ensembl(gene)?(id)?(version)?|ensg|id|featureid|indexlevel0"
)
OTHER_GENE_ID = ColumnNamePattern(
    r"""(entrez|ncbi|hgnc|mgi|ensembl|refseq|gene|id|symbol|name|version)+
      | unnamed01? | index(level\d)? | row(id|names?|number)"""
)
GENE_NAME = ColumnNamePattern(r"(external|official|hgnc|mgi)?(gene)?(symbols?|names?)|geneshortname|gene")
GENE_LENGTH = ColumnNamePattern(r"(gene|exon|exonic|transcript|feature)?(length|len|width)(bp)?")
# Numeric gene annotation. Text columns need no pattern, because they are never read as counts.
GENE_ANNOTATION = ColumnNamePattern(
    r"""(gene|exon|exonic|transcript|feature|tx|cds|eff|effective)?
        (length|len|width|size|start|end|stop|chr|chrom|chromosome|seqnames?|strand|tss|position
         |description|desc|type|biotype|synonyms|aliases|annotation|comments?|notes?|remarks?)(position|name|bp|kb)?
      | chrom(start|end) | (chrstart|chrstop) | (n|num|numberof)(exons|transcripts) | (exon|transcript|tx)(count|number)
      | copies | level
      | (percentage|percent)(gene)?gc(content)? | (gene)?gc(content|percent) | taxid | taxonid | o?mim
      | (grand|row|gene)?(totals?|sums?|means?|average|avg|median|max|min|stdev|variance)(counts?|reads)?
      | basemean | aveexpr | logcpm | log2?fc | (log2?)?foldchange
      | lfcse | stat | [pq]val(ue)? | padj | adjpval | fdr"""
)
# Numeric sample annotation, in a table with one row per sample.
SAMPLE_ANNOTATION = ColumnNamePattern(
    r"""batch|replicate|group|condition|treatment|class|label|cluster|assignedcluster|age|sex|gender|day|time|timepoint
      |dose|lane|plate|patient|subject|donor|total(counts?|reads)?|librarysize|ncount(s|rna)|ngenes|nfeaturerna"""
)
# Generic headers of a single-sample table, which don't identify the sample.
GENERIC_SAMPLE_NAME = ColumnNamePattern(
    r"|(raw|read|gene|expected|num|total|unique|exon|umis?|counts?|reads)+|value|v2|x"
)
SAMPLE_ID = ColumnNamePattern(r"(samples?|cell|barcode|run|library|variable)(id|name|barcode)?")
# STAR's count columns in file order, with the matching values of the `strand` option.
STRANDS_BY_COLUMN = {"unstranded": "unstranded", "strandedfirst": "forward", "strandedsecond": "reverse"}

NORMALIZED = re.compile(r"(?<![a-z])(tpm|cpm|rpm|fpkm|rpkm|vst|rlog|log2?|norm|normali[sz]ed)(?![a-z])", re.IGNORECASE)
# Unlike the other terms of NORMALIZED, FPKM and RPKM are never the name of a drug, gene or tissue.
PER_KILOBASE = re.compile(r"[fr]pkm", re.IGNORECASE)
# A word for a type of count, of which a table may have several per sample.
MEASURE = re.compile(
    r"""[\W_]?((?<![a-z])|(?-i:(?<=[a-z])(?=[A-Z])))  # after a non-letter, or in camel case
    (unique(ly)?|total|umis?|reads?|molecules|counts?|dedup|gene|(un)?spliced|(ex|intr)on(ic)?
        |mapped|(?-i:raw))+(?![a-z])""",
    re.IGNORECASE | re.VERBOSE,
)
# A statistic of a group or contrast, as in `WT_mean` and `padj.KO_vs_WT`.
STATISTIC = re.compile(r"(?i)(?<![a-z])((base)?mean|avg|average|log2?fc|(log2)?foldchange|[pq]value|padj)(?![a-z])")
BARCODE = re.compile("[ACGTN]{10}")
KNOWN_GENE_ID = re.compile(
    r"^(ENS[A-Z]*[GT]\d{6}|FBgn\d|WBGene\d|AT\wG\d{5}|[NX][MR]_\d{6}|(?i:[a-z]{3,4}-(mir|let)-?\d))"
)

# RE2 patterns for pyarrow.compute. They match ids verbatim, without `normalize_header`.
SUMMARY_ROW = (
    r"^(__.*|N_(unmapped|multimapping|noFeature|ambiguous)|no_feature|ambiguous|too_low_aQual|not_aligned"
    r"|alignment_not_unique|Unassigned_.*"
    r"|(?i:(grand |column )?(totals?|sum)([ _.]\w*[ _.]?(counts?|reads))?:?|mean|average|median|library[ _.]size"
    r"|batch|group|condition|replicate|treatment|dose|time([ _.]?point)?))$"
)
_MONTH = "(jan|feb|mar|mär|mrz|apr|may|jun|jul|aug|sep|sept|oct|okt|nov|dec|dez)"
DATE = rf"(?i)^(\d\d?[-. ]+{_MONTH}([-. ]\d+)?|{_MONTH}[- ]\d\d|\d{{4}}-\d\d-\d\d.*|\d\d?[/.]\d\d?[/.]\d\d(\d\d)?)$"
