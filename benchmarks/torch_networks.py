"""The papers' networks in PyTorch. Each maps [batch, points, channels] to logits and a penalty."""

import itertools

import torch
from torch import nn
from torch.nn import functional

SPARE_SEGMENTS = 4096  # Unused slots are spread over these, so that their sums do not queue.


class Shared(nn.Conv1d):
    """A linear map of each point. As a product it leaves the channels last in memory."""

    as_product = False

    def __init__(self, inputs, outputs):
        super().__init__(inputs, outputs, 1)

    def forward(self, x):
        if self.as_product:
            return functional.linear(x.mT, self.weight[..., 0], self.bias).mT
        return super().forward(x)


def stack(widths, per_point=True):
    """Linear maps, each with batch norm and ReLU. Per-point ones have the channels first."""
    layers = []
    for inputs, outputs in itertools.pairwise(widths):
        layers.append(Shared(inputs, outputs) if per_point else nn.Linear(inputs, outputs))
        layers += [nn.BatchNorm1d(outputs), nn.ReLU()]
    return nn.Sequential(*layers)


class Alignment(nn.Module):
    def __init__(self, size):
        super().__init__()
        self.shared = stack((size, 64, 128, 1024))
        self.dense = stack((1024, 512, 256), per_point=False)
        self.matrix = nn.Linear(256, size * size)
        nn.init.zeros_(self.matrix.weight)
        self.register_buffer("identity", torch.eye(size))

    def forward(self, x):
        offset = self.matrix(self.dense(self.shared(x).max(2).values))
        return self.identity + offset.unflatten(1, self.identity.shape)


class PointNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.align_points, self.align_features = Alignment(3), Alignment(64)
        self.local, self.wide = stack((3, 64, 64)), stack((64, 64, 128, 1024))
        dense = stack((1024, 512, 256), per_point=False)
        self.head = nn.Sequential(dense, nn.Dropout(0.3), nn.Linear(256, 40))

    def forward(self, rows):
        x = rows.transpose(1, 2).contiguous()
        x = self.local(torch.bmm(self.align_points(x), x))
        matrix = self.align_features(x)
        error = torch.bmm(matrix, matrix.transpose(1, 2)) - self.align_features.identity
        pooled = self.wide(torch.bmm(matrix, x)).max(2).values
        return self.head(pooled), 0.016 * error.square().sum((1, 2)).mean()


class PointNetSegmenter(nn.Module):
    def __init__(self):
        super().__init__()
        self.local = stack((9, 64, 64, 64, 128, 1024))
        self.context = stack((1024, 256, 128), per_point=False)
        self.head = nn.Sequential(stack((1152, 512, 256)), nn.Dropout(0.3), Shared(256, 13))

    def forward(self, rows):
        x = self.local(rows.transpose(1, 2).contiguous())
        context = self.context(x.max(2).values)[..., None].expand(-1, -1, x.shape[2])
        return self.head(torch.cat([x, context], 1)), 0


def search(points, cell_size=0.1):
    """For dilations 1 to 4: neighbours, their segments, and each segment's count.

    One all-pairs pass over each cloud serves all dilations and layers.
    """
    clouds, count, _ = points.shape
    neighbors, segments = [[] for _ in range(4)], [[] for _ in range(4)]
    for cloud, axes in enumerate((points / cell_size).transpose(1, 2).contiguous()):
        steps = (axes[:, None, :] - (axes - 0.5)[:, :, None]).floor_().to(torch.int8)
        middle, away = steps == 0, steps.abs()
        for index in range(4):
            hit = middle | (away == index + 1)
            point, neighbor = torch.nonzero(hit[0] & hit[1] & hit[2], as_tuple=True)
            side = steps[:, point, neighbor].sign().long()
            cell = 13 + side[0] + 3 * side[1] + 9 * side[2]
            neighbors[index].append(cloud * count + neighbor)
            segments[index].append((cloud * count + point) * 27 + cell)
    pairs = zip(map(torch.cat, neighbors), map(torch.cat, segments), strict=True)
    return [(n, s, s.bincount(minlength=clouds * count * 27).clamp_(min=1)) for n, s in pairs]


def static_search(points, capacities, cell_size=0.1):
    """`search` for a GPU: the whole batch at once, into lists of fixed sizes, as a graph needs."""
    clouds, count, _ = points.shape
    axes = (points / cell_size).permute(2, 0, 1).contiguous()
    away = (axes[:, :, None] - (axes - 0.5)[..., None]).floor().abs()
    axes, rows, found = axes.flatten(1), clouds * count, []
    for dilation, capacity in enumerate(capacities, 1):
        x, y, z = (away == 0) | (away == dilation)
        pairs = torch.nonzero_static((x & y & z).flatten(), size=capacity)[:, 0]
        slots, real = torch.arange(capacity, device=points.device), pairs >= 0
        point = pairs.clamp(min=0) // count
        neighbors = torch.where(real, point // count * count + pairs % count, slots % rows)
        side = (axes[:, neighbors] - (axes[:, point] - 0.5)).floor().sign().long()
        cell = 13 + side[0] + 3 * side[1] + 9 * side[2]
        segments = torch.where(real, point * 27 + cell, rows * 27 + slots % SPARE_SEGMENTS)
        counts = points.new_zeros(rows * 27 + SPARE_SEGMENTS)
        counts.index_add_(0, segments, points.new_ones(capacity))
        found.append((neighbors, segments, counts.clamp(min=1)))
    return found


class Convolution(nn.Linear):
    def __init__(self, inputs, outputs):
        super().__init__(27 * inputs, outputs, bias=False)

    def forward(self, x, neighbors, segments, counts):
        sums = x.new_zeros(len(counts), x.shape[1])
        sums.index_add_(0, segments, x.index_select(0, neighbors))
        means = (sums / counts[:, None])[: 27 * len(x)]
        return functional.selu(super().forward(means.reshape(len(x), -1)))


class Trunk(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.layers = nn.ModuleList(Convolution(inputs, 9) for inputs in (channels, 9, 9, 9))
        self.search = search

    def fix_sizes(self, batches):
        """Searches with `static_search` from now on, with just enough room for these batches."""
        pairs = [[len(cells[0]) for cells in search(rows[..., :3])] for rows in batches]
        capacities = [max(column) for column in zip(*pairs, strict=True)]
        self.search = lambda points: static_search(points, capacities)

    def convolve(self, rows):
        found, features = self.search(rows[..., :3]), [rows.flatten(0, 1)]
        for layer, cells in zip(self.layers, found, strict=True):
            features.append(layer(features[-1], *cells))
        return torch.cat(features[1:], 1), found[0]


class PointwiseCNN(Trunk):
    def __init__(self):
        super().__init__(3)
        wide = nn.Linear(2048 * 36, 512)
        self.head = nn.Sequential(wide, nn.SELU(), nn.AlphaDropout(0.5), nn.Linear(512, 40))

    def forward(self, rows):
        return functional.selu(self.head(self.convolve(rows)[0].reshape(len(rows), -1))), 0


class PointwiseSegmenter(Trunk):
    def __init__(self):
        super().__init__(9)
        self.classifier = Convolution(36, 13)

    def forward(self, rows):
        x, cells = self.convolve(rows)
        return self.classifier(x, *cells).unflatten(0, rows.shape[:2]).transpose(1, 2), 0


def as_graph(step, *examples):
    """`step` as one CUDA graph, with any backward pass and optimizer in it."""
    slots = [x.clone() for x in examples]
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):  # Compilation and the optimizer's state must come before the capture.
            step(*slots)
    with torch.cuda.graph(graph, stream=stream):
        step(*slots)

    def replay(*inputs):
        for slot, x in zip(slots, inputs, strict=True):
            slot.copy_(x)
        graph.replay()

    return replay


NETWORKS = {
    "pointnet": PointNet,
    "pointwise": PointwiseCNN,
    "pointnet_segment": PointNetSegmenter,
    "pointwise_segment": PointwiseSegmenter,
}
