"""Small inputs in each text format, and random mutations of them."""

SAMPLES = {
    "quoted.csv": 'Title\nsource,target,Type\n"a, b",c,Directed\nc,"d\ne",Undirected\n# note\nc,f,Directed\n',
    "triples.tsv": 'a\tcites\tb\nb\tcites\t"c"\nc\tlikes\ta\nd\tlikes\ta\n',
    "counts.txt": "% sym\n4 3\n1 2\n2 3.0\n3 4\n",
    "matrix.csv": ",a,b,c\na,0,1,0\nb,0,0,1\nc,1,0,0\n",
    "lists.txt": "0 1 2 3\n1 2 4 0\n2 0 3\n3 4 1 2\n4 0\n",
    "edges.jsonl": '{"from": 1, "to": "b", "w": [1]}\n{"from": 2, "to": 1}\n',
    "graph.net": '*Vertices 3\n1 "a"\n2 "b"\n3 c\n*Arcs\n1 2 0.5\n*Edgeslist\n2 3 1\n*Matrix\n0 0 1\n',
    "graph.gml": 'graph [ directed 1 node [ id 1 label "a" ] node [ id 2 label "b" ]\n'
    "edge [ source 1 target 2 ] edge [ source 2 target 1 ] ]",
    "graph.graphml": '<graphml><graph edgedefault="directed"><node id="a"/><edge source="a" target="b"/>'
    '<edge source="b" target="c"><data key="w">1</data></edge></graph></graphml>',
    "graph.mtx": "%%MatrixMarket matrix coordinate real symmetric\n% note\n3 3 2\n2 1 1.5\n3 1 1\n",
}
TOKENS = [b"", *(bytes([byte]) for byte in b'"\n\r\t ,;#%*[]{}<>-0\0\xff'), b"99999999999", "²".encode(), b"::"]


def mutate_bytes(data, rng):
    """Replace one to three short ranges with a special token or with another range of `data`."""
    for _ in range(rng.randint(1, 3)):
        start, other = (rng.randrange(len(data) + 1) for _ in range(2))
        replacement = rng.choice(TOKENS) if rng.random() < 0.7 else data[other : other + rng.randint(1, 20)]
        data = data[:start] + replacement + data[start + rng.choice([0, 1, 1, 4, 30]) :]
    return data
